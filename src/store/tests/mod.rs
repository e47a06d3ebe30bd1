mod faults;
mod transcripts;
