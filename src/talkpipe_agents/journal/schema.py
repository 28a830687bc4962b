"""The journal's tables. docs/journal.md publishes them."""

from talkpipe_agents.core.stores import JOURNAL_ID
from talkpipe_agents.journal.database import Format

_FORMAT_1 = """
CREATE TABLE steps (            -- one row for each version of each step
  id INTEGER PRIMARY KEY,
  name TEXT NOT NULL,           -- '' for an unnamed step
  shape TEXT NOT NULL,          -- JSON: what shapes an answer, as values or digests
  opened_at REAL NOT NULL,      -- the version opened last is the current one
  tokens INTEGER NOT NULL DEFAULT 0,  -- spent by all tries
  cost_usd REAL NOT NULL DEFAULT 0,
  largest_call_tokens INTEGER NOT NULL DEFAULT 0,
  largest_call_usd REAL NOT NULL DEFAULT 0,
  UNIQUE (name, shape)
);
CREATE TABLE items (
  step INTEGER NOT NULL,
  id INTEGER NOT NULL,
  key TEXT NOT NULL,            -- digest of the prompt and bound values, then the occurrence
  position INTEGER NOT NULL,    -- in the last run that worked on it, from 1
  prompt TEXT NOT NULL,
  bound TEXT NOT NULL,          -- JSON
  state TEXT NOT NULL,          -- started, answered, capped, failed or waiting
  outcome TEXT,                 -- JSON: the fields of Outcome but for value; NULL while started
  conversation TEXT,            -- JSON: what a multi_turn item added
  PRIMARY KEY (step, id),
  UNIQUE (step, key)
);
CREATE TABLE replies (
  step INTEGER NOT NULL,
  item INTEGER NOT NULL,
  turn INTEGER NOT NULL,        -- from 1
  reply TEXT NOT NULL,          -- JSON: text, calls, finish, usage, reasoning
  PRIMARY KEY (step, item, turn)
);
CREATE TABLE calls (
  id INTEGER PRIMARY KEY,       -- the ID that review shows
  step INTEGER NOT NULL,
  item INTEGER NOT NULL,
  turn INTEGER NOT NULL,
  number INTEGER NOT NULL,      -- within its reply, from 0
  tool TEXT NOT NULL,
  arguments TEXT NOT NULL,      -- JSON, bound values included
  wrote INTEGER NOT NULL,       -- 1 once a tool that is not read-only has been started
  state TEXT NOT NULL,          -- waiting, approved, denied, started, in_doubt, not_repeated,
                                -- paused or finished
  decided_at REAL,              -- when review last decided on it
  result TEXT,                  -- JSON: status, text, clipped, seconds, and nested usage. While
                                -- paused: the replies and calls of the agent that it ran
  UNIQUE (step, item, turn, number)
)
"""
JOURNAL = Format("journal", JOURNAL_ID, [_FORMAT_1])
