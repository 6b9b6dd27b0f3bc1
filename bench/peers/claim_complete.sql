-- For pgbench: what a backend would write by hand in place of claim and complete.
\set key random(1, 9000000000000000000)
INSERT INTO operations VALUES ('pay:42:' || :key, 'granted', NULL, now() + interval '7 days') ON CONFLICT DO NOTHING;
UPDATE operations SET state = 'completed', result = '{"order_id":1001}' WHERE key = 'pay:42:' || :key AND state = 'granted';
