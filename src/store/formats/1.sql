-- Format 1. It has been released, so it never changes.

CREATE TABLE sessions (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT UNIQUE,                        -- NULL once forgotten; the row stays to wake followers
    seq INTEGER NOT NULL DEFAULT 0,        -- numbers up to this one, and the newest event's, are used
    changed INTEGER NOT NULL DEFAULT 0,    -- rises over all sessions: the feed of changes
    created INTEGER NOT NULL,              -- Unix milliseconds, as all times here
    updated INTEGER NOT NULL,
    owner TEXT,                            -- names a lock file under owners/
    unclean TEXT,                          -- the owner that ended without leaving, until recovery
    live INTEGER NOT NULL DEFAULT 0,       -- the last lifecycle event says "started"
    checkpoint INTEGER NOT NULL DEFAULT 0, -- no item was open at this seq
    tag TEXT NOT NULL,                     -- random; marks the session's processes
    cwd TEXT NOT NULL,
    start_key TEXT,                        -- the key of the prompt that it was started with
    title TEXT NOT NULL DEFAULT '',
    memory TEXT NOT NULL,
    spec TEXT NOT NULL
) STRICT;
CREATE INDEX sessions_by_change ON sessions (changed);
CREATE INDEX sessions_by_folder ON sessions (cwd, start_key);
CREATE INDEX sessions_owned ON sessions (owner) WHERE owner IS NOT NULL;
CREATE INDEX sessions_unclean ON sessions (key) WHERE unclean IS NOT NULL;

CREATE TABLE events (
    place INTEGER PRIMARY KEY,             -- session key << 36 | seq, so a transcript is contiguous
    ts INTEGER NOT NULL,
    kind TEXT NOT NULL,
    turn TEXT,
    agent TEXT,
    item TEXT,                             -- for a delta, the item whose final event replaces it
    payload TEXT NOT NULL
) STRICT;
CREATE INDEX events_deltas ON events (item) WHERE item IS NOT NULL;

CREATE TABLE turns (
    position INTEGER PRIMARY KEY AUTOINCREMENT,
    session INTEGER NOT NULL,
    id TEXT NOT NULL UNIQUE,
    key TEXT,
    job TEXT NOT NULL,                     -- prompt, steer, compact or engine
    approve TEXT NOT NULL,
    delivery TEXT NOT NULL,                -- queued, sent, steered or taken
    started INTEGER NOT NULL DEFAULT 0,
    interrupted INTEGER NOT NULL DEFAULT 0,
    after_seq INTEGER NOT NULL,            -- its events come after this one
    result_seq INTEGER,                    -- NULL while unfinished
    content TEXT NOT NULL
) STRICT;
CREATE UNIQUE INDEX turns_by_key ON turns (session, key);
CREATE INDEX turns_unfinished ON turns (session, position) WHERE result_seq IS NULL;

-- How many turns have ever ended with each status.
CREATE TABLE endings (
    status TEXT PRIMARY KEY,
    turns INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE blobs (
    turn INTEGER NOT NULL,                 -- its position
    part INTEGER NOT NULL,
    bytes BLOB NOT NULL,
    PRIMARY KEY (turn, part)
) STRICT;

-- Open asks only.
CREATE TABLE asks (
    id TEXT PRIMARY KEY,
    session INTEGER NOT NULL,
    seq INTEGER NOT NULL,                  -- of its approval_request
    key TEXT NOT NULL,                     -- the dialect's name for the request
    answered INTEGER NOT NULL DEFAULT 0    -- an answer is in the inbox
) STRICT, WITHOUT ROWID;
CREATE INDEX asks_by_session ON asks (session, seq);

-- Commands from any process, until the owner has carried them out.
CREATE TABLE inbox (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    session INTEGER NOT NULL,
    command TEXT NOT NULL
) STRICT;

-- Repairs: each repository's settings, and how long its recent builds and agents took.
CREATE TABLE repositories (
    root TEXT PRIMARY KEY,
    engine TEXT,
    auto_approve INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE timings (
    root TEXT NOT NULL,
    stage TEXT NOT NULL,
    millis INTEGER NOT NULL
) STRICT;
CREATE INDEX timings_by_root ON timings (root, stage);

-- A host of a hub: at most one row. NATS binds the host's name to the id.
CREATE TABLE host (
    id TEXT NOT NULL,
    name TEXT NOT NULL DEFAULT '',
    epoch TEXT NOT NULL DEFAULT '',        -- the copy in NATS that `mirrored` is true of
    revision INTEGER NOT NULL DEFAULT 0    -- of its last heartbeat
) STRICT;

CREATE TABLE mirrored (
    key INTEGER PRIMARY KEY,               -- the session's
    id TEXT NOT NULL,                      -- kept until NATS knows that it is forgotten
    seq INTEGER NOT NULL,
    changed INTEGER NOT NULL
) STRICT;

-- The last commands from hubs, so that one delivered again is not carried out again.
CREATE TABLE commands (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    duty TEXT                              -- what is left to do; NULL once it is done
) STRICT;
