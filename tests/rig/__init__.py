"""What tests run against: servers, shards and child processes."""
