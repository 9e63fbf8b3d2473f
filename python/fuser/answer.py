"""What `Program.why` returns."""


class Answer(str):
    """Lines for a person to read, with the verdict and the reason's code of docs/reasons.md."""

    verdict: str
    reason: str | None

    def __new__(cls, text: str, verdict: str = "", reason: str | None = None) -> "Answer":
        answer = super().__new__(cls, text.rstrip())
        answer.verdict, answer.reason = verdict, reason
        return answer

    def __repr__(self) -> str:
        return str(self)
