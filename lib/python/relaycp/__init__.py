"""Puts the same tensors or bytes in every rank of a job, in about the time of one copy.

with relaycp.join() as job:
    job.broadcast_tensors(model.state_dict())
"""

from ._errors import Error, InvalidError, LostError, LostWarning, TimedOutError
from ._job import Job
from ._join import join
from ._library import library as _library

__version__: str = _library.relaycp_version().decode()
__all__ = ["Error", "InvalidError", "Job", "LostError", "LostWarning", "TimedOutError", "join"]
