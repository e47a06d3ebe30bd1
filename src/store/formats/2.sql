-- From format 1 to format 2.

ALTER TABLE turns ADD COLUMN started_at INTEGER; -- of its turn_start

-- One row for each session that has an owner.
CREATE TABLE waits (
    session INTEGER PRIMARY KEY,
    owner_name TEXT NOT NULL,
    owner_pid INTEGER NOT NULL,
    engine_pid INTEGER,
    waiting_for TEXT NOT NULL,
    turn TEXT,
    item TEXT,                             -- the ask or the tool call that it waits for
    since INTEGER NOT NULL
) STRICT;

-- Sums over all that has ever happened, as JSON. Forgetting a session lowers none.
CREATE TABLE totals (
    name TEXT PRIMARY KEY,
    total TEXT NOT NULL
) STRICT, WITHOUT ROWID;

-- Unlike sum(), total() cannot overflow.
INSERT INTO totals SELECT 'tokens', json_object(
    'input_tokens', CAST(total(payload ->> 'input_tokens') AS INTEGER),
    'cached_input_tokens', CAST(total(payload ->> 'cached_input_tokens') AS INTEGER),
    'output_tokens', CAST(total(payload ->> 'output_tokens') AS INTEGER),
    'reasoning_output_tokens', CAST(total(payload ->> 'reasoning_output_tokens') AS INTEGER),
    'total_tokens', CAST(total(payload ->> 'total_tokens') AS INTEGER)
) FROM events WHERE kind = 'usage' AND json_valid(payload);

-- A spec can be large, and a session's row is read for every list and written at every commit. So the row
-- keeps only a copy without the tools, the instructions and the configuration.
CREATE TABLE specs (
    session INTEGER PRIMARY KEY,
    spec TEXT NOT NULL
) STRICT;
INSERT INTO specs SELECT key, spec FROM sessions WHERE id IS NOT NULL;
ALTER TABLE sessions RENAME COLUMN spec TO brief_spec;
UPDATE sessions SET brief_spec = json_set(brief_spec, '$.tools', json('[]'), '$.instructions', NULL, '$.config', json('{}'))
WHERE json_valid(brief_spec);

-- A turn_result's answer is mostly the text of the turn's last message. It is then stored as "", and this
-- is the place of that message.
ALTER TABLE events ADD COLUMN answer INTEGER;

-- The newest deltas of all sessions, in the order of their commits. The other columns are those of `events`.
CREATE TABLE recent_deltas (
    number INTEGER PRIMARY KEY,
    place INTEGER NOT NULL,
    ts INTEGER NOT NULL,
    kind TEXT NOT NULL,
    turn TEXT,
    agent TEXT,
    item TEXT NOT NULL,
    payload TEXT NOT NULL
) STRICT;

-- The sessions whose transcript goes on in `recent_deltas`. Other rows there have been moved to `events`.
CREATE TABLE streams (
    session INTEGER PRIMARY KEY,
    first_seq INTEGER NOT NULL,
    last_seq INTEGER NOT NULL,
    last_number INTEGER NOT NULL,
    updated INTEGER NOT NULL,
    bytes INTEGER NOT NULL
) STRICT;

-- Forgotten sessions that still have rows to erase.
CREATE TABLE forgetting (
    session INTEGER PRIMARY KEY
) STRICT;
