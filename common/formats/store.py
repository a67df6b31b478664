"""The tables of a site's store.

Each format has only added to them, so running the script is also the migration.
"""

STORE_FORMAT = 2
STORE = "store.sqlite"
STORE_TABLES = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS queries (
    task TEXT, row INTEGER, run TEXT, round INTEGER, reason TEXT, asked_at REAL,
    PRIMARY KEY (task, row));
CREATE INDEX IF NOT EXISTS queries_of_round ON queries (run, round);
-- A label of NULL is "can't tell".
CREATE TABLE IF NOT EXISTS labels (
    task TEXT, row INTEGER, label TEXT, who TEXT, at REAL, PRIMARY KEY (task, row));
-- A second person's blind answer, beside the label as it then was.
CREATE TABLE IF NOT EXISTS second_opinions (
    task TEXT, row INTEGER, first_label TEXT, first_who TEXT, first_at REAL,
    label TEXT, who TEXT, at REAL, PRIMARY KEY (task, row));
-- Every change to these two, never rewritten.
CREATE TABLE IF NOT EXISTS history (
    id INTEGER PRIMARY KEY, task TEXT, row INTEGER, action TEXT, label TEXT, who TEXT, at REAL);
CREATE INDEX IF NOT EXISTS withdrawals ON history (task, row) WHERE action = 'withdraw';
-- For files of queries that were exported before a row's key changed.
CREATE TABLE IF NOT EXISTS former_keys (former INTEGER PRIMARY KEY, row INTEGER);
CREATE INDEX IF NOT EXISTS former_keys_of_row ON former_keys (row);
CREATE TABLE IF NOT EXISTS notes (
    run TEXT, name TEXT, step INTEGER, content BLOB, PRIMARY KEY (run, name, step));
PRAGMA user_version = {STORE_FORMAT};
COMMIT;
"""
