-- Two documents that are due a reminder, one that was downloaded, and one that is too old.
INSERT INTO documents (owner_email, title, created_at, downloaded_at) VALUES
    ('owner1@example.com', 'Report 1', now() - interval '2 days', NULL),
    ('owner2@example.com', 'Report 2', now() - interval '9 days', NULL),
    ('owner3@example.com', 'Report 3', now() - interval '2 days', now()),
    ('owner4@example.com', 'Report 4', now() - interval '40 days', NULL);
