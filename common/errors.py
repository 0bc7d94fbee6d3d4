class Refused(Exception):
    """An operation that was not carried out. The message is for the person who asked."""


class Forbidden(Refused):
    """The actor lacks the role, the team or the independence that the operation needs."""
