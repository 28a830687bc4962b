"""The journal's tables. docs/journal.md publishes them."""

from talkpipe_agents.core.stores import JOURNAL_ID
from talkpipe_agents.journal import format_1
from talkpipe_agents.journal.database import Format

_FORMAT_2 = """
CREATE TABLE steps (            -- one row for each version of each step
  id INTEGER PRIMARY KEY,
  name TEXT NOT NULL,           -- '' for an unnamed step
  fingerprint TEXT NOT NULL,    -- JSON: what shapes an answer, as values or digests
  format INTEGER NOT NULL DEFAULT 2,  -- of the fingerprint. It is 1 until the step runs again
  opened_at REAL NOT NULL,      -- the version opened last is the current one
  tokens INTEGER NOT NULL DEFAULT 0,  -- spent by all tries
  cost_usd REAL NOT NULL DEFAULT 0,
  largest_call_tokens INTEGER NOT NULL DEFAULT 0,
  largest_call_usd REAL NOT NULL DEFAULT 0,
  UNIQUE (name, fingerprint)
);
CREATE TABLE runs (
  id INTEGER PRIMARY KEY,
  step INTEGER NOT NULL,
  started_at REAL NOT NULL,
  ended_at REAL,                -- NULL while it runs, and after a kill
  reserved_tokens INTEGER NOT NULL DEFAULT 0,  -- for model calls in flight; not used yet
  reserved_usd REAL NOT NULL DEFAULT 0,
  summary TEXT                  -- JSON: figures of the run as a whole; not used yet
);
CREATE TABLE items (
  step INTEGER NOT NULL,        -- the version that started it
  id INTEGER NOT NULL,
  run INTEGER NOT NULL,         -- the last run that met it
  position INTEGER NOT NULL,    -- in that run, from 1
  digest TEXT NOT NULL,         -- of the question and the bound values
  record TEXT,                  -- digest of the whole record, on a step that can write
  key TEXT,                     -- JSON: the record's `key` fields
  occurrence INTEGER NOT NULL,  -- among the run's identical items, from 1
  question TEXT NOT NULL,       -- JSON: content blocks
  bound TEXT NOT NULL,          -- JSON
  expected TEXT,                -- JSON: the right answer; not used yet
  state TEXT NOT NULL,          -- started, answered, capped, failed or waiting
  outcome TEXT,                 -- JSON: the fields of Outcome but for value; NULL while started
  conversation TEXT,            -- JSON: what a multi_turn item added
  PRIMARY KEY (step, id)
);
CREATE INDEX items_by_digest ON items (digest, record, occurrence);
CREATE INDEX items_by_key ON items (key) WHERE key IS NOT NULL;
CREATE TABLE replies (
  step INTEGER NOT NULL,
  item INTEGER NOT NULL,
  turn INTEGER NOT NULL,        -- from 1
  reply TEXT NOT NULL,          -- JSON: content blocks, usage, finish, model, and native, which
                                -- is the provider's own form of the turn
  PRIMARY KEY (step, item, turn)
);
CREATE TABLE calls (
  id INTEGER PRIMARY KEY AUTOINCREMENT,  -- the ID that review shows
  step INTEGER NOT NULL,
  item INTEGER NOT NULL,
  turn INTEGER NOT NULL,
  number INTEGER NOT NULL,      -- within its reply, from 0
  tool TEXT NOT NULL,
  arguments TEXT NOT NULL,      -- JSON, bound values included
  wrote INTEGER NOT NULL,       -- 1 once a tool that is not read-only has been started
  state TEXT NOT NULL,          -- waiting, approved, denied, started, in_doubt, not_repeated,
                                -- paused or finished
  repeats INTEGER,              -- the ID of an earlier write that this one may repeat
  decision TEXT,                -- what review last decided: approved or denied
  decided_at REAL,
  result TEXT,                  -- JSON: status, content blocks, clipped, seconds, and nested
                                -- usage. While paused: the replies and calls of its agent
  UNIQUE (step, item, turn, number)
);
CREATE TABLE attachments (      -- binary content. In JSON, its place has {"attachment": digest}
  digest TEXT PRIMARY KEY,      -- 'sha256:' and the hex digest
  data BLOB NOT NULL
);
CREATE TABLE batches (          -- sent to a provider's batch API; not used yet
  id INTEGER PRIMARY KEY,
  step INTEGER NOT NULL,
  label TEXT NOT NULL UNIQUE,   -- ours, written before sending, by which it can be found again
  provider_id TEXT,
  files TEXT,                   -- JSON: the provider's files, to be deleted once it is collected
  state TEXT NOT NULL,
  created_at REAL NOT NULL
);
CREATE TABLE batch_requests (
  batch INTEGER NOT NULL,
  step INTEGER NOT NULL,
  item INTEGER NOT NULL,
  turn INTEGER NOT NULL,
  PRIMARY KEY (step, item, turn, batch)
)
"""
JOURNAL = Format(
    "journal", JOURNAL_ID, _FORMAT_2, [lambda journal: format_1.migrate(journal, _FORMAT_2)]
)
