//! State that replicas can share, in process or in Redis.
