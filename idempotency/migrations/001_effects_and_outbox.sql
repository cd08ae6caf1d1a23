-- One row for each guarded effect. What came from the application is bytea,
-- because text and json refuse NUL and bytes that are not UTF-8.
CREATE TABLE stint_effects (
    operation   text COLLATE "C" NOT NULL,
    key         text COLLATE "C" NOT NULL,
    guard       text NOT NULL,        -- transaction, keyed or at-most-once
    state       text NOT NULL,        -- started, not-happened, done or refused
    token       bigint NOT NULL,      -- the attempt that holds the row
    started_at  timestamptz NOT NULL, -- the first attempt's mark
    lease_until timestamptz NOT NULL, -- until then, other attempts are busy
    gone_at     timestamptz NOT NULL, -- every holder's deadline and grace have passed
    doubt_at    timestamptz NOT NULL, -- if it is still unsettled then, no retry is coming
    settled_at  timestamptz,
    undone      boolean NOT NULL DEFAULT false, -- no mark is left to undo
    input       bytea,                -- SHA-256
    origin      bytea,                -- JSON: the job and its invocation
    args        bytea,                -- the job's arguments, until the effect is done
    marked      bytea,                -- JSON: what the mark returned
    result      bytea,                -- JSON
    error       bytea,
    PRIMARY KEY (operation, key)
);

-- A row is in one of the first two, so that a write touches two indexes.
CREATE INDEX stint_effects_unsettled ON stint_effects (operation, key) WHERE settled_at IS NULL;
CREATE INDEX stint_effects_settled ON stint_effects (settled_at) WHERE settled_at IS NOT NULL;
CREATE INDEX stint_effects_refused ON stint_effects (operation, key) WHERE state = 'refused';

-- The next two functions surround an application's mark, in its transaction. They are functions
-- because Postgres keeps their plans, which it cannot do for statements behind a pooler.

-- stint_claim fails if the row exists, and so keeps the mark that is sent behind it from running.
CREATE FUNCTION stint_claim(
    lock_ms text, timeout_ms text, operation text, key text, guard text, token bigint,
    lease interval, gone interval, doubt interval, input bytea, origin bytea, args bytea
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    at timestamptz := clock_timestamp();
    ignored text;
BEGIN
    ignored := set_config('lock_timeout', lock_ms, true)
        || set_config('statement_timeout', timeout_ms, true)
        || set_config('idle_in_transaction_session_timeout', timeout_ms, true);
    INSERT INTO stint_effects (operation, key, guard, state, token, started_at, lease_until, gone_at, doubt_at, input, origin, args)
    VALUES (operation, key, guard, 'started', token, at, at + lease, at + gone, at + doubt, input, origin, args);
END $$;

-- stint_marked stores what the mark returned. If the mark changed no row, it takes the claim back.
-- A plan that was made while the table was empty must still use the index.
CREATE FUNCTION stint_marked(claimed_operation text, claimed_key text, returned text)
RETURNS text LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    IF returned IS NULL THEN
        DELETE FROM stint_effects WHERE operation = claimed_operation AND key = claimed_key;
    ELSIF returned <> '' THEN
        UPDATE stint_effects SET marked = convert_to(returned, 'UTF8') WHERE operation = claimed_operation AND key = claimed_key;
    END IF;
    RETURN returned;
END $$;

-- Jobs that were enqueued inside an application's transaction.
CREATE TABLE stint_outbox (
    seq           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    queue         text NOT NULL,
    job_id        text NOT NULL,
    debounce      text,           -- the kind and the debounce key, if it has one
    job           bytea NOT NULL, -- a line of JSON, then the arguments
    offered       boolean NOT NULL DEFAULT false, -- Redis has had it
    created_at    timestamptz NOT NULL DEFAULT statement_timestamp(),
    next_offer_at timestamptz NOT NULL DEFAULT statement_timestamp()
);

CREATE INDEX stint_outbox_due ON stint_outbox (queue, offered, next_offer_at, seq);
CREATE INDEX stint_outbox_debounce ON stint_outbox (queue, debounce, seq) WHERE debounce IS NOT NULL;
