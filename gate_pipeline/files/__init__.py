"""Local files: durable writes, digests and listing."""
