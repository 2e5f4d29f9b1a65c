"""Telling the text of errors and warnings from the rest, and removing log prefixes."""

from trialrun._capture.printed.words import regex

_ERROR = r"Traceback \(most recent|\w(?:Error|Exception)\b:|\b(?:ERROR|CRITICAL|FATAL)\b"
_WARNING = (
    r"\w(?:Warning|Error|Exception)\b|\bWARN(?:ING)?\b|(?i:\bwarning\b|\berror:\s*[^\d\s.+-]{4})"
    r"|(?i:\bexception\b|\ban error\b|\berror (?:in|occurred|while|during|when)\b)"
    r"|(?:^|\[)[WEF]\d{3,4} |: [WEF] \S+:\d+\]|-packages/\S+:\d+:|^\s*File \""
)
_REMARK = r"^trialrun: |^\s*Namespace\(|(?i:\b(?:\w*param(?:eter)?s|config|args)\b\s*[:=]?\s*\{)"
# A callback's notice repeats what is known. A reading may stand before it.
_NOTICE = r"(?i)\b(?:improved(?: from| by|\.)|did not improve|no improvement (?:from|over))[^|)]*"
_PREFIX = (
    r"^I\d{4} [\d:.]+ +\d+ |\S+\.(?:py|cc|cpp|cu|h):\d+\]?"
    r"|\d{4}[-/]\d\d[-/]\d\d(?:[T _]\d\d:\d\d[\d:.,+Z-]*(?: [AP]M\b)?)?"
    r"|(?:\d\d/\d\d )?\b\d{1,2}:\d\d:\d\d[\d.,]*(?: [AP]M\b)?"
    r"|\w+://\S+|\b(?:INFO|DEBUG)\b(?::[\w.]+:)?"
)
_DUMP = r"\.(?:cc|cpp|cu|h):\d+\].*:\s*$|^\w+ ?\($"  # native code's details, or an object's
_BAR = r":?\s*\d+%\s*\|[^|]*\|\s*[\d.]+\w?/[\d.]+\w?|\[[\d:]+<[\d:?]+,[^,\]]*\]?"
_ERROR_LINES = 12


class NoiseFilter:
    def __init__(self) -> None:
        self.known: set[str] = set()  # the lines of the error that ended the script
        #: How many more lines may belong to an error or a dump that was printed.
        self.doubtful_lines = 0
        self._continues = False  # an indented line belongs to the message before it

    def clean(self, line: str) -> str | None:
        """The line without its log prefix and progress bar; `None` if it is not to be read."""
        if self._continues and regex(r"(?:\[\w+\]: )?[ \t]").match(line):
            return None
        self._continues, self.doubtful_lines = False, max(self.doubtful_lines - 1, 0)
        if regex(_DUMP).search(line):
            self.doubtful_lines = _ERROR_LINES
        if regex(_ERROR).search(line):
            self.doubtful_lines, self._continues = _ERROR_LINES, True
        elif regex(_WARNING).search(line):
            self._continues = bool(regex(r":\d+: \w+:").search(line))  # Python quotes its source
        elif not (line.strip() in self.known or regex(_REMARK).search(line)):
            return _without_notice(regex(_BAR).sub("  ", regex(_PREFIX).sub(",", line)))
        return None


def _without_notice(line: str) -> str | None:
    notice = regex(_NOTICE).search(line)
    if notice is None:
        return line
    before = line[: notice.start()]
    if not regex(r"(?i)\d\.\d|(?<!epoch)[:=] ?(?:\d|nan|inf)").search(before):
        return None
    return f"{before} {line[notice.end() :]}"


def is_from_native_code(line: str) -> bool:
    """Such libraries log many numbers, and few are metrics."""
    return bool(regex(r"\.(?:cc|cpp|cu|h):\d+\]").search(line))
