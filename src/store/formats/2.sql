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
-- keeps only a copy without the tools, the instructions, the configuration and the rules.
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
ALTER TABLE events ADD COLUMN streamed INTEGER; -- the number that a delta had in `recent_deltas`

-- An item's first delta is never streamed, so it is here, and a scan from it finds the rest.
DROP INDEX events_deltas;
CREATE INDEX events_deltas ON events (item) WHERE item IS NOT NULL AND streamed IS NULL;

-- The newest deltas of all sessions, in the order of their commits. The other columns are those of `events`.
-- Emptying it leaves one blank row, so that its numbers go on rising.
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
INSERT INTO recent_deltas VALUES (0, 0, 0, '', NULL, NULL, '', '');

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

ALTER TABLE sessions ADD COLUMN parent TEXT; -- the id of the session that it was forked from

-- One row for each turn that was sent or that the engine began, in the order in which they ran.
CREATE TABLE work (
    number INTEGER PRIMARY KEY,
    session INTEGER NOT NULL,
    turn TEXT NOT NULL UNIQUE,
    memory TEXT NOT NULL,                  -- the session's, just before the turn
    engine_turn TEXT,                      -- the engine's own id for it
    files TEXT,                            -- its checkpoints, as JSON; NULL if it could not write
    inherited INTEGER NOT NULL DEFAULT 0,  -- a fork's copy of its parent's turn
    files_rewind INTEGER,                  -- the rewind that took its files back; 0 if that has no row
    memory_rewind INTEGER
) STRICT;
CREATE INDEX work_by_session ON work (session);

-- Format 1 kept the engine's ids only of the newest turns.
INSERT INTO work (session, turn, memory, engine_turn, files, files_rewind)
SELECT session, turns.id, json_remove(memory, '$.receipts', '$.hold'),
    (SELECT value ->> 'engine_turn' FROM json_each(memory, '$.receipts') WHERE value ->> 'prompt' = turns.id),
    iif(brief_spec ->> 'posture' IN ('converse', 'read-local'), NULL, '{}'),
    iif(brief_spec ->> 'is_repair', (SELECT 0 FROM events WHERE place BETWEEN session << 36 AND (session + 1 << 36) - 1
        AND kind = 'notice' AND json_valid(payload) AND payload ->> 'code' = 'undone'), NULL)
FROM turns JOIN sessions ON sessions.key = session
WHERE delivery IN ('sent', 'taken') AND json_valid(memory) AND json_valid(brief_spec) ORDER BY position;

CREATE TABLE rewinds (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    session INTEGER NOT NULL,
    state TEXT NOT NULL,                   -- pending, standing or undone; `undo` for one that undid another
    job TEXT NOT NULL
) STRICT;
CREATE INDEX rewinds_by_session ON rewinds (session);
CREATE INDEX rewinds_pending ON rewinds (session) WHERE state = 'pending';

ALTER TABLE turns ADD COLUMN budget TEXT;

ALTER TABLE sessions ADD COLUMN spending TEXT NOT NULL DEFAULT '{}';
ALTER TABLE sessions ADD COLUMN last_turn TEXT;
ALTER TABLE sessions ADD COLUMN verdict TEXT;
ALTER TABLE sessions ADD COLUMN caveat TEXT;
-- An index on `updated` itself would be written at every commit.
ALTER TABLE sessions ADD COLUMN updated_second INTEGER NOT NULL DEFAULT 0;
-- Its first row in `feed`, and the `last_seq` of its last. `changed` is the number of that one.
ALTER TABLE sessions ADD COLUMN first_changed INTEGER;
ALTER TABLE sessions ADD COLUMN announced_seq INTEGER NOT NULL DEFAULT 0;

UPDATE sessions SET updated_second = updated / 1000, first_changed = changed,
    announced_seq = coalesce((SELECT max(place) - (key << 36) FROM events WHERE place BETWEEN key << 36 AND (key + 1 << 36) - 1), 0),
    spending = (SELECT json_object('session', json_object('tool_calls', count(*) FILTER (WHERE kind = 'tool_call'), 'usage', json_object(
            'input_tokens', CAST(total(used ->> 'input_tokens') AS INTEGER),
            'cached_input_tokens', CAST(total(used ->> 'cached_input_tokens') AS INTEGER),
            'output_tokens', CAST(total(used ->> 'output_tokens') AS INTEGER),
            'reasoning_output_tokens', CAST(total(used ->> 'reasoning_output_tokens') AS INTEGER),
            'total_tokens', CAST(total(used ->> 'total_tokens') AS INTEGER),
            'partial', json(iif(json_valid(brief_spec) AND brief_spec ->> 'family' = 'opencode' AND NOT brief_spec ->> 'is_repair'
                AND max(kind = 'tool_call'), 'true', 'false')))))
        FROM (SELECT kind, iif(kind = 'usage' AND json_valid(payload), payload, NULL) AS used FROM events
            WHERE place BETWEEN sessions.key << 36 AND (sessions.key + 1 << 36) - 1 AND kind IN ('usage', 'tool_call'))),
    last_turn = (SELECT json_object('id', turn, 'status', payload ->> 'status', 'code', payload ->> 'code') FROM events
        WHERE place BETWEEN key << 36 AND (key + 1 << 36) - 1 AND kind = 'turn_result' AND turn IS NOT NULL AND json_valid(payload)
        AND payload ->> 'status' <> 'merged' ORDER BY place DESC),
    verdict = iif(json_valid(brief_spec) AND brief_spec ->> 'is_repair', (SELECT payload ->> 'verdict' FROM events
        WHERE place BETWEEN key << 36 AND (key + 1 << 36) - 1 AND kind = 'repair_result' AND json_valid(payload)), NULL);

DROP INDEX sessions_by_change;
CREATE INDEX sessions_by_update ON sessions (updated_second);
CREATE INDEX sessions_in_folder ON sessions (cwd);
-- Most turns complete, and those cost this index no write.
CREATE INDEX sessions_by_outcome ON sessions (last_turn ->> 'status') WHERE last_turn ->> 'status' <> 'completed';

-- One row for each commit that was announced, over all sessions. It has the events after `after_seq`.
CREATE TABLE feed (
    number INTEGER PRIMARY KEY,
    session INTEGER NOT NULL,
    after_seq INTEGER NOT NULL,
    last_seq INTEGER NOT NULL,
    changes_summary INTEGER NOT NULL
) STRICT;
INSERT INTO feed SELECT changed, key, 0, announced_seq, 1 FROM sessions;

-- What the feed needs to say that a session was forgotten, and only to those who could see it.
CREATE TABLE forgotten (
    session INTEGER PRIMARY KEY,
    id TEXT NOT NULL,
    folders TEXT NOT NULL                  -- a hash of its folder, and of each above that
) STRICT;

CREATE TABLE meta (
    session INTEGER NOT NULL,
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (session, name)
) STRICT, WITHOUT ROWID;
CREATE INDEX meta_by_value ON meta (name, value, session);

-- A row's id is the place of its event, or for a title, the session's place 0.
CREATE VIRTUAL TABLE words USING fts5 (text, content = '', columnsize = 0, tokenize = 'ascii');
INSERT INTO words (words, rank) VALUES ('secure-delete', 1);
-- FTS5 skips within a word's rows only where they fill several pages, and walks them otherwise. Small pages keep that walk short.
INSERT INTO words (words, rank) VALUES ('pgsz', 500);
-- To take out the first word of a page, FTS5 looks the page up by this expression. Without an index, it reads a row for each page of the segment.
CREATE INDEX words_by_page ON words_idx (pgno / 2);

-- What `words` has of each session.
CREATE TABLE indexed (
    session INTEGER PRIMARY KEY,
    seq INTEGER NOT NULL,
    title TEXT NOT NULL
) STRICT;

-- One row for each session whose engine a keeper holds.
CREATE TABLE kept (
    session INTEGER PRIMARY KEY,
    engine TEXT NOT NULL,                  -- names a lock file under keepers/
    lease INTEGER NOT NULL,
    seq INTEGER NOT NULL,                  -- only deltas have been stored after this one
    saved INTEGER NOT NULL,
    state TEXT NOT NULL
) STRICT;

-- The providers whose repairs of a repository are approved unasked.
CREATE TABLE auto_approvals (
    root TEXT NOT NULL,
    engine TEXT NOT NULL,
    PRIMARY KEY (root, engine)
) STRICT, WITHOUT ROWID;
INSERT INTO auto_approvals SELECT root, coalesce(engine, 'codex') FROM repositories WHERE auto_approve;
ALTER TABLE repositories DROP COLUMN auto_approve;
