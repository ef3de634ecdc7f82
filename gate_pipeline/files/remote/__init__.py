"""Folders on other servers, which are only read: SFTP, HTTPS, Azure and Google Cloud Storage."""
