
-- Brings the index of open grants in line with what an op did (see Listing in store/op.rs).
-- Arguments: label, since (0 for now), holder (empty if the op closes the grant)
local function update_index(index_key, listing, applied, record_found)
  local label, since, holder = unpack('>I4c0I6I4c0', listing)
  if holder == '' then
    if applied then call('ZREM', index_key, label) end
  elseif applied then
    call('ZADD', index_key, digits(since > 0 and since or now), label)
  elseif record_found and body_starts_with(record_found, holder) then
    local _, written_at = unpack(HEADER, record_found)
    call('ZADD', index_key, 'NX', digits(written_at), label)
  end
end
