"""Workloads for talkpipe-agents alone.

Each is a function of the command's options. It yields one table at a time, as a dict with
`rows` and, if it is for one protocol, `protocol`. A row's keys become the columns.
"""

from benchmarks.solo import endurance, features, startup

SOLO_WORKLOADS = {
    "endurance": endurance.run,
    "startup": startup.run,
    "journal": features.journal.run,
    "resume": features.resume.run,
    "team": features.team.run,
    "ray": features.ray.run,
    "interfaces": features.interfaces.run,
}
