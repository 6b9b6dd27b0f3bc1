-- Step 3.

ALTER TABLE history DROP counter_id;
