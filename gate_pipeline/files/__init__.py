"""Files on local disk and in S3: durable writes, digests and listing."""
