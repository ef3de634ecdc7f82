"""S3: objects, uploads and the client."""
