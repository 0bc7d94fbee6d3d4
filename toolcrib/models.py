from django.db import models


class LoginAttempt(models.Model):
    """A recent login that has not succeeded. Both names are blind digests: people type passwords as usernames."""

    account = models.CharField(max_length=40)
    address = models.CharField(max_length=40)
    at = models.DateTimeField(db_index=True)
