"""The kinds of incident that only a model's alerts have."""

from idskit.contracts.behavior import Behavior

MODEL_BEHAVIORS_BY_KIND = {
    behavior.kind: behavior
    for behavior in (
        Behavior(
            "repeated attempts",
            benign_explanations=("A script or service that polls, or retries after a failure",),
            next_steps=("In the target's logs, check what was requested and what succeeded.",),
            plot="sizes",
        ),
        Behavior(
            "many sources",
            benign_explanations=("A popular service, or the Internet's constant scanning",),
            next_steps=("In the target's logs, check what was requested and what succeeded.",),
        ),
        Behavior(
            "many targets",
            benign_explanations=("A proxy, resolver, crawler or peer-to-peer client",),
            next_steps=("On the source, identify the process that opens these connections.",),
            plot="targets",
        ),
        Behavior(
            "transfers",
            benign_explanations=("A backup, a software download or file synchronization",),
            next_steps=("Find out which data was transferred, and whether that was approved.",),
            plot="volume",
        ),
        Behavior(
            "replies",
            benign_explanations=("Answers to requests that the sensor did not record",),
            next_steps=(
                "Check whether requests were sent. If not, it may be a reflection attack.",
            ),
        ),
        Behavior("isolated", plot="sizes"),
        Behavior(
            "class",
            next_steps=("Score an export that has addresses and times, to identify the hosts.",),
        ),
    )
}
