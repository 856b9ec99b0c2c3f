-- A map whose fields expire one by one: a hash of values beside a sorted set of expiry times.
local values, expiries = unpack(KEYS)
local operation, field, value, ttl, max_fields = unpack(ARGV)
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function remove(name)
  redis.call('HDEL', values, name)
  redis.call('ZREM', expiries, name)
end

for _, expired in ipairs(redis.call('ZRANGEBYSCORE', expiries, '-inf', now)) do
  remove(expired)
end

if operation == 'list' then
  return redis.call('HGETALL', values)
elseif operation == 'delete' then
  return remove(field)
end

local is_new = redis.call('HEXISTS', values, field) == 0
if is_new and redis.call('HLEN', values) >= tonumber(max_fields) then
  return 0
end
redis.call('HSET', values, field, value)
redis.call('ZADD', expiries, now + ttl, field)
local last_expiry = redis.call('ZRANGE', expiries, -1, -1, 'WITHSCORES')[2]
redis.call('PEXPIREAT', values, last_expiry)
redis.call('PEXPIREAT', expiries, last_expiry)
return 1
