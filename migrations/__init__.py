"""The catalog schema, shipped in the wheel as shardless.migrations."""
