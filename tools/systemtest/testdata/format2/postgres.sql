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

CREATE TABLE stint_migrations (version integer PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now());
CREATE TABLE entries (name text NOT NULL);
INSERT INTO stint_migrations OVERRIDING SYSTEM VALUE SELECT * FROM json_populate_record(NULL::stint_migrations, $row${"version":1,"applied_at":"2027-01-04T13:14:03.003804+00:00"}$row$);
INSERT INTO stint_effects OVERRIDING SYSTEM VALUE SELECT * FROM json_populate_record(NULL::stint_effects, $row${"operation":"charge","key":"charged","guard":"keyed","state":"done","token":2829920886994296209,"started_at":"2024-01-05T13:13:33.055829+00:00","lease_until":"2024-01-05T13:13:36.055829+00:00","gone_at":"2024-01-05T13:15:33.040829+00:00","doubt_at":"2024-01-06T12:13:33.055829+00:00","settled_at":"2024-01-05T13:13:33.063947+00:00","undone":false,"input":"\\x302e1585ab1b433d4573f11997470ce0dcc261caec92d805c4d76866d18463ae","origin":"\\x7b227175657565223a2266697874757265222c226964223a2263686172676564222c226b696e64223a22636861726765222c22656e717565756564223a313730343436303434333033342c22696e766f636174696f6e223a2279746d7a766862356578636f227d","args":null,"marked":null,"result":"\\x227265636569707420666f72206368617267656422","error":null}$row$);
INSERT INTO stint_effects OVERRIDING SYSTEM VALUE SELECT * FROM json_populate_record(NULL::stint_effects, $row${"operation":"charge","key":"interrupted","guard":"keyed","state":"started","token":3047748771043602797,"started_at":"2024-01-05T13:13:33.074875+00:00","lease_until":"2024-01-05T13:13:36.074875+00:00","gone_at":"2024-01-05T13:15:33.074875+00:00","doubt_at":"2024-01-06T12:13:33.074875+00:00","settled_at":null,"undone":false,"input":"\\x89adf65813e07e7c8f2ef568099ad92bf51fbe1b8e7900062c50c9e68bba8b2f","origin":"\\x7b227175657565223a2266697874757265222c226964223a22696e746572727570746564222c226b696e64223a22636861726765222c22656e717565756564223a313730343436303434333037332c22696e766f636174696f6e223a227037726c6a79366b73626732227d","args":"\\x7b226e616d65223a22696e746572727570746564227d","marked":null,"result":null,"error":null}$row$);
INSERT INTO stint_effects OVERRIDING SYSTEM VALUE SELECT * FROM json_populate_record(NULL::stint_effects, $row${"operation":"entry","key":"entered","guard":"transaction","state":"done","token":5372006659803465737,"started_at":"2024-01-05T13:13:33.049124+00:00","lease_until":"2024-01-05T13:13:36.049124+00:00","gone_at":"2024-01-05T13:15:33.042379+00:00","doubt_at":"2024-01-05T13:13:36.049124+00:00","settled_at":"2024-01-05T13:13:33.044908+00:00","undone":false,"input":"\\xd89a4874e2f33976ae32509e8003e52e751169df414bb9b28231217bd2e2638c","origin":"\\x7b227175657565223a2266697874757265222c226964223a22656e7465726564222c226b696e64223a22656e747279222c22656e717565756564223a313730343436303434333033342c22696e766f636174696f6e223a2279746d7a766862356578636f227d","args":null,"marked":null,"result":"\\x7b7d","error":null}$row$);
INSERT INTO stint_effects OVERRIDING SYSTEM VALUE SELECT * FROM json_populate_record(NULL::stint_effects, $row${"operation":"mail","key":"in doubt","guard":"at-most-once","state":"started","token":3514724278408392487,"started_at":"2024-01-05T13:13:33.052947+00:00","lease_until":"2024-01-05T13:13:33.055746+00:00","gone_at":"2024-01-05T13:15:33.037947+00:00","doubt_at":"2024-01-05T13:13:33.055746+00:00","settled_at":null,"undone":false,"input":"\\x1e9af644e8ffe5fa3955503a753c83645ab067e7e140fdc0946189d3745321f8","origin":"\\x7b227175657565223a2266697874757265222c226964223a22696e20646f756274222c226b696e64223a226d61696c222c22656e717565756564223a313730343436303434333033342c22696e766f636174696f6e223a2279746d7a766862356578636f227d","args":"\\x7b226e616d65223a22696e20646f756274222c226661696c73223a317d","marked":null,"result":null,"error":"\\x74686520726563656976657220686164206120626164206d6f6d656e74"}$row$);
INSERT INTO stint_effects OVERRIDING SYSTEM VALUE SELECT * FROM json_populate_record(NULL::stint_effects, $row${"operation":"mail","key":"mailed","guard":"at-most-once","state":"done","token":9037576610236084499,"started_at":"2024-01-05T13:13:33.055829+00:00","lease_until":"2024-01-05T13:13:36.055829+00:00","gone_at":"2024-01-05T13:15:33.040829+00:00","doubt_at":"2024-01-05T13:13:36.055829+00:00","settled_at":"2024-01-05T13:13:33.060209+00:00","undone":false,"input":"\\x37207945fc908dd286dfd33883d8f5ddf4d81e8ce18adcd46e56312f175baa11","origin":"\\x7b227175657565223a2266697874757265222c226964223a226d61696c6564222c226b696e64223a226d61696c222c22656e717565756564223a313730343436303434333033342c22696e766f636174696f6e223a2279746d7a766862356578636f227d","args":null,"marked":null,"result":"\\x7b7d","error":null}$row$);
INSERT INTO stint_outbox OVERRIDING SYSTEM VALUE SELECT * FROM json_populate_record(NULL::stint_outbox, $row${"seq":1,"queue":"fixture","job_id":"offered","debounce":null,"job":"\\x7b226a6f62223a7b226b696e64223a22706c61696e222c226964223a226f666665726564227d7d0a7b226e616d65223a226f666665726564227d","offered":true,"created_at":"2021-01-05T13:13:03.076186+00:00","next_offer_at":"2021-01-05T13:16:03.076697+00:00"}$row$);
INSERT INTO stint_outbox OVERRIDING SYSTEM VALUE SELECT * FROM json_populate_record(NULL::stint_outbox, $row${"seq":2,"queue":"fixture","job_id":"unoffered","debounce":null,"job":"\\x7b226a6f62223a7b226b696e64223a22706c61696e222c226964223a22756e6f666665726564222c2264656c6179223a22316d3073227d7d0a7b226e616d65223a22756e6f666665726564227d","offered":false,"created_at":"2021-01-05T13:13:03.079219+00:00","next_offer_at":"2021-01-05T13:13:03.079219+00:00"}$row$);
INSERT INTO entries OVERRIDING SYSTEM VALUE SELECT * FROM json_populate_record(NULL::entries, $row${"name":"entered"}$row$);
SELECT setval(pg_get_serial_sequence('stint_outbox', 'seq'), max(seq)) FROM stint_outbox;
