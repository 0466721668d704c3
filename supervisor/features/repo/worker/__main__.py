"""Do one thing in one repository: worker PLAN. Its arguments are on stdin, and its reply on stdout.

This starts as the supervisor's user, because the agent's may be unable to read our Python.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path

from supervisor.features.repo.worker import checkout, merge, source
from supervisor.features.repo.worker.git import NOT_INSTALLED, Git
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.types import Json
from supervisor.runtime.users import become

_OPERATIONS: list[Callable[..., Json]] = [
    *(source.survey, source.begin, source.save_branch, source.follow_remote, source.clone),
    *(checkout.fill, checkout.blobs_of, checkout.diff, checkout.commit, checkout.advance),
    *(checkout.unsaved, merge.plan, merge.apply),
]


def main(plan: Json) -> Json:
    become(plan["identity"])
    git = Git(Path(plan["top"]))
    try:
        if plan["operation"] == "upload_pack":
            git.become("-c", "uploadpack.allowAnySHA1InWant=true", "upload-pack", ".")
        operation = next(each for each in _OPERATIONS if each.__name__ == plan["operation"])
        return {"result": operation(git, **json.load(sys.stdin))}
    except SupervisorError as error:
        return {"error": str(error)}
    except OSError as error:
        told = f"Cannot use {error.filename or git.top}: {error.strerror}."
        return {"error": NOT_INSTALLED if error.filename == "git" else told}


if __name__ == "__main__":
    print(json.dumps(main(json.loads(sys.argv[1]))))
