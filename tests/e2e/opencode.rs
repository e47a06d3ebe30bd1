//! What is particular to OpenCode.

cases! {}
