//! Tests of the session and the connection together, with no engine and no clock.

mod interleavings;
mod model_engine;
mod replay;
mod sim;
mod timers;
