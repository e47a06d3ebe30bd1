//! Codex on a real model that runs on this machine.

cases! {}
