"""What is said to an agent, and the forms in which it gets that."""

import base64
from dataclasses import dataclass

from supervisor.agent.attachments import Attachment
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.types import Json


@dataclass(frozen=True)
class Prompt:
    text: str
    by: str  # The name of the principal who gave it.
    can_approve: bool = True  # If they cannot, it may not run in a mode that asks nothing.
    attachments: tuple[Attachment, ...] = ()
    mode: str | None = None  # This and the timeout hold for its own task alone.
    timeout: float | None = None

    @property
    def has_images(self) -> bool:
        return any(each.is_image for each in self.attachments)

    def about(self) -> Json:
        """What its event says beside the text."""
        attached = [each.as_json() for each in self.attachments]
        return {"by": self.by, **({"attachments": attached} if attached else {})}

    def as_text(self) -> str:
        return "\n\n".join(self._texts())

    def as_blocks(self, *, with_images: bool) -> list[Json]:
        """ACP's content blocks. It blocks if there are images."""
        images = [_image(each) for each in self.attachments if with_images and each.is_image]
        return [*({"type": "text", "text": text} for text in self._texts()), *images]

    def _texts(self) -> list[str]:
        """An image is listed too, so that the agent can copy it into the project."""
        if not self.attachments:
            return [self.text]
        lines = (f"- {a.path} ({a.mime_type}, {a.size:,} bytes)" for a in self.attachments)
        listed = "\n".join(["The user has attached these files, which you can read:", *lines])
        return [self.text, listed] if self.text.strip() else [listed]


def _image(attachment: Attachment) -> Json:
    try:
        data = base64.b64encode(attachment.path.read_bytes()).decode()
    except OSError as error:
        raise SupervisorError(f"Cannot read {attachment.path}: {error.strerror}.") from None
    return {"type": "image", "mimeType": attachment.mime_type, "data": data}
