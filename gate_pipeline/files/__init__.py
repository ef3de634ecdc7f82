"""Files on local disk, in S3 and on other servers: durable writes, digests and listing."""
