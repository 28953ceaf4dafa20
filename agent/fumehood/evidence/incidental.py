"""Hides digits that state no quantity, such as those in dates, list numbers, names and code."""

import re


def _any(*patterns: str) -> re.Pattern[str]:
    # ASCII, so that a word ends where Chinese begins. Repeats are bounded or anchored, for linear time.
    return re.compile("|".join(f"(?:{pattern})" for pattern in patterns), re.ASCII | re.MULTILINE)


_START = r"(?<![\w.])(?<!\d,)"
_WHOLE = r"(?!\d|[.,]\d| ?[%万亿千]| (?:percent|thousand|million|billion))"
_YEAR = r"(?:19|20)\d\d"
_DAY = r"(?:[12]\d|3[01]|0?[1-9])"
_MONTH = r"(?:1[0-2]|0?[1-9])"
_TO = r" ?(?:[-—~～、至到/]|to|and|&) ?"
_MONTH_NAME = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:t|tember)?"
    r"|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)\b"
)
_EXTENSIONS = "csv|tsv|xlsx?|xlsm|ods|parquet|jsonl?|txt|md|pdf|docx?|pptx?|html?|png|jpe?g|svg|py|zip|db|log"

_TIMESTAMPS_AND_IDS = (
    rf"{_YEAR}[-/]{_MONTH}(?:[-/]{_DAY}T?)?(?!\.\d)(?:(?<=T)[\d:.]+|(?!\d))",
    rf"{_YEAR}\.{_MONTH}\.{_DAY}(?!\d)",
    rf"{_DAY}(?P<between>[-/.]){_DAY}(?P=between)(?:{_YEAR}|\d\d)(?!\d)",
    r"[0-2]?\d:[0-5]\d(?::[0-5]\d(?:\.\d+)?)?(?:[-+]\d\d:\d\d)?(?!\d|\.\d)",
    r"\d++(?!-of-\d)(?:-\w++){2,}",
)
_EVERYWHERE = (
    r"\b(?:https?://|www\.)[!#-'*-;=?-~]+",
    rf"(?<![\w.-])[\w.-]{{1,120}}(?: ?\(\d+\))?(?:\.(?i:{_EXTENSIONS})\b|@[\w-]+\.[\w.]+)",
    r"(?<![\w-])[A-Za-z]\w*+(?:-\w++)++(?![.,]\d|%)",
    rf"{_START}(?=\d)(?:{'|'.join(_TIMESTAMPS_AND_IDS)})",
)

_CODE = _any(r"^[ >]{0,12}(?P<fence>`{3,}+|~{3,}+)[^`\n]*+\n(?s:.*?)(?:^[ >]{0,12}(?P=fence)|\Z)")
_INLINE_CODE = re.compile(r"(?<!`)(`{1,3})(?!`)([^\n]{1,500}?)(?<!`)\1(?!`)")
_ONLY_A_NUMBER = re.compile(r"[-+$€£¥]{0,2}\d[\d,.]*(?:e[-+]?\d+)? ?[%万亿kKMB]?")

_MARKUP = (
    r"(?<=\])\([^()\n]{1,500}\)",
    r"\[\^\w{1,20}\]|(?<=[.。])\[\d{1,2}\]|^\[\d{1,2}\](?=:? \S)|&#x?\w{1,6};",
    r"^[ \t>#*+-]{0,24}[(（]?\d{1,3}(?:\.\d{1,2}){0,3}(?:[.)）、](?!\d)|[.)）] )(?=[ *]{0,4}[^\s*])",
    r"^#{1,6} \**\d{1,2}(?:\.\d{1,2}){0,3}(?= [A-Z]| ?(?![万亿千百个元笔条家名位件次倍人])[\u4e00-\u9fff])",
    r"(?<![\w.])\d (?:key |main )?(?:takeaways|findings|insights|recommendations|caveats)",
    r"(?<![\d.])\d ?[条个项](?:建议|发现|结论)",
    r"\d\ufe0f?\u20e3",
)
_DATES = (
    rf"\b{_MONTH_NAME}\.?,? (?:{_DAY}(?:{_TO}{_DAY})?(?:,? {_YEAR})?|{_YEAR}|'\d\d){_WHOLE}",
    rf"{_START}{_DAY}(?:{_TO}{_DAY})?[ -]{_MONTH_NAME}(?:[ -](?:{_YEAR}|\d\d){_WHOLE})?",
    rf"{_START}{_YEAR}(?: ?- ?{_YEAR}|[-/]\d\d| ?财?年|[ -]?[QH][1-4]){_WHOLE}",
    rf"{_START}{_YEAR} ?年",
    rf"{_START}(?:{_MONTH}{_TO}){{0,11}}{_MONTH} ?(?:月|季度|[ap]\.?m\b|[AP]M\b)",
    rf"{_START}(?:\d\d?{_TO})?\d\d? ?(?:日(?![元均])|号|点(?!\d)|时(?:\d\d?分)?)",
)
_NAMES = (
    r"\b(?i:steps?|table|figure|fig\.|chart|section|chapter|cell|rows?|line|column|page|sheet|week|quarter"
    r"|question|note|option|phase|tier|level|class|cluster|grade|rank(?:ed)?|id:?|no\.|sku|zip|code)"
    rf" \d+(?:{_TO}\d\d?)?{_WHOLE}",
    rf"\b(?:Day|Month|Hour|Group|Store|Order|Invoice|Customer|Product|Region|Segment|Item|Type|Model)"
    rf" \d+{_WHOLE}",
    rf"(?:#|第|(?<![代发列])[图表]|步骤|方案|排名|(?:编|单|工|型)号[:：]?) ?\d+(?:{_TO}\d+)?{_WHOLE}",
    r"(?:\b(?i:version|python|pandas|numpy|scipy|scikit-learn|matplotlib|excel)|版本) ?\d+(?:\.\d+)*",
    rf"{_START}(?<!\d[eE][-+])(?<!\d[ '])0\d++(?![.,]\d)",
    r"\b[QH][1-4] ?'\d\d\b|\b(?:UTC|GMT) ?[-+]\d\d?(?::\d\d)?|\b(?:ISO|RFC|IEC|EN|GB(?:/T)?) ?\d+",
    r"(?<=\d[:：])1(?!\d|[.,]\d)",
    rf"{_START}(?:\d{{1,4}}#|[45]\d\ds\b)",
    r"双 ?1[12](?!\d)|(?<=[A-Za-z)])\^\d|\b24/7\b",
)
# Choices of method, such as "top 10" or "95% confidence", need no evidence.
_CONVENTIONS = (
    r"\b(?i:top|bottom)[ -]?\d{1,3}(?!\d|[.,]\d)",
    rf"\b(?i:first|last|past|next|latest|previous) \d{{1,3}}{_WHOLE}",
    r"(?<![目此当之以税提年月天])前 ?\d{1,3}(?!\d|[.,]\d| ?[万亿元])|(?:后|倒数) ?\d{1,3} ?[名位]",
    r"(?:(?<![接将])近|过去|未来) ?\d{1,3} ?(?:天|周|个月|年|个季度)",
    rf"{_START}\d{{1,3}}-(?:day|week|month|year|hour|fold|way|tailed|sided)\b(?!-old| (?:in|de)crease)",
    rf"{_START}(?:9[059]|[15]|10) ?% ?的?(?:(?i:confidence|CI\b|significance|level)|置信|显著性)",
    r"(?:\b[pP](?:[- ]?value| ?值)?\*? ?(?:[<>≤≥＜＞]=?|[小大低高]于)|(?:α|\balpha) ?(?:=|of)"
    r"|(?i:significance level|threshold) of|显著性水平[为 ]?) ?0?\.(?:05|0{0,3}1)(?!\d)",
    rf"{_START}0\.(?:05|01) ?的?(?:significance|level|threshold|显著性|水平)",
    rf"{_START}(?:1\.5 ?[×x*倍]? ?(?:IQR|四分位)|[23] ?(?:σ|sigma|standard deviations|[倍个]标准差))",
    rf"\b(?:default )0\.5(?!\d)|{_START}0\.5(?= (?:threshold|cut|is |would be |being ))",
    r"默认[^\d\n]{0,6}0\.5(?!\d)",
    rf"{_START}\d\d? ?%? ?(?:百?分位|percentile)",
    r"(?:含|\b(?:includes?|contains?|crosses|spans)) ?(?:0|1|50%)(?![\d%]|\.\d| ?[a-z\u4e00-\u9fff])",
    rf"{_START}(?:1|3|7|14|24|30|48|60|72|90) ?(?:天|日|小时|个月)[内后]|{_START}(?:8|24) ?小时(?=平均|滑动)",
    r"\b(?:within|after) (?:1|3|7|14|24|30|48|60|72|90)(?= (?:day|hour|month)s?\b)",
    rf"{_START}[5-9][05]/[1-5][05](?= [^.\n]{{0,24}}(?:split|train)| ?的?(?:比例|[划拆切]分))",
    rf"{_START}[01] ?(?:[-~～至到]|to) ?(?:5|7|10|100)"
    r"(?=[ -]?(?:[a-z]+ )?(?:scale|question|rating|score)|分制| ?分?的?[量评打])",
    r"(?:每(?:[\u4e00-\u9fff]{0,6}[多少增高低升降晚早大远长短][\u4e00-\u9fff]{0,4})?"
    r"|\b(?:[Ee]ach|[Ee]very|per) (?:extra |additional )?[$£€]?) ?10*(?!\d|[.,]\d)",
    rf"{_START}\d ?(?:decimals?\b|d\.p\.|significant|位小数|位有效)",
    r"(?:\bper|每|×|(?<=[A-Za-z])/|(?<!\*)\*) ?1(?:00|0{0,2},?000)(?!\d|[.,]\d)",
)
_IN_ANSWERS = [_any(*group) for group in (_MARKUP, _EVERYWHERE, _DATES, _NAMES, _CONVENTIONS)]
_ENUMERATOR = re.compile(r"(?:[(（]|(?<=[\s:：;；,，。]))([1-9])[)）、](?!\d)")

_PYTHON_NOISE = _any(
    r'^[ |]*File "[^\n]*", line \d+[^\n]*(?:\n[ |]{4}[^\n]*)*',
    r"^[^\n:]{1,300}:\d+: \w*Warning: [^\n]*(?:\n  [^\n]*)?",
    r"\[\.\.\. [^\n\]]{1,40} (?:cut|dropped) \.\.\.\]",
    r"<(?:cell \d|Figure size|Axes|[\w.]{1,200} (?:object )?at 0x)[^>\n]{0,300}>|\bText\(-?\d[^\n]*",
)
_NOTES_AND_PROGRESS = _any(
    r"^(?:load_table|Decided|Warning): [^\n]*",
    r"^[^\n]{0,80}?\d% ?(?:▕|\|(?=[█▏▎▍▌▋▊▉#]| {5,}\| *\d+/)|\[[#=>]|[█#]{3})[^\n]*",
    r"^[^\n]{0,80}?[|▕\[][█#=][█▏▎▍▌▋▊▉#=> .-]{4,120}+[|▏\]] *\d{1,3}(?:\.\d+)?%[^\n]*",
    r"^\W{0,4}(?:(?i:progress|(?:process|load|download|read|train)ing)|进度|正在\S{1,6}|(?:处理|加载|下载)中)"
    r"[:：. ]+(?:[a-z]+ )?\d+(?:\.\d+)?(?: ?%|/\d+| of \d+)[^\n\d]{0,20}$",
)
_ERROR_NAME = re.compile(r"^\w+Error: ", re.MULTILINE)
_IN_OUTPUTS = [_NOTES_AND_PROGRESS, _PYTHON_NOISE, _any(*_EVERYWHERE)]
# pandas pads every row of a table to the same width.
_ROW_NUMBERS = re.compile(r"^ [^\n]*\n(0 [^\n]*)\n1 [^\n]*(?:\n(?:\d++|\.\.+) [^\n]*)*", re.MULTILINE)
_ROW_NUMBER = re.compile(r"^\d+(?= ([^\n]*))", re.MULTILINE)


def hide_in_answer(text: str) -> str:
    """Replace an answer's incidental digits by NUL characters, so that offsets stay the same."""
    text = _hide_enumerators(_INLINE_CODE.sub(_hide_inline_code, _hide([_CODE], text)))
    return _hide(_IN_ANSWERS, text)


def hide_in_output(text: str) -> str:
    """Hide the digits that could support a claim by accident, such as row and line numbers."""
    return _hide(_IN_OUTPUTS, _ROW_NUMBERS.sub(_hide_row_numbers, text))


def hide_notes(text: str) -> str:
    """Hide the lines that are no result: fumehood's notes, progress bars, warnings and tracebacks."""
    return _hide([_NOTES_AND_PROGRESS, _PYTHON_NOISE, _ERROR_NAME], text)


def _hide_row_numbers(table: re.Match[str]) -> str:
    def hide(number: re.Match[str]) -> str:
        is_row = len(number[0]) + 1 + len(number[1]) == len(table[1])
        return "\0" * len(number[0]) if is_row else number[0]

    return _ROW_NUMBER.sub(hide, table[0])


def _hide(patterns: list[re.Pattern[str]], text: str) -> str:
    for pattern in patterns:
        text = pattern.sub(lambda found: "\n".join("\0" * len(line) for line in found[0].split("\n")), text)
    return text


def _hide_inline_code(code: re.Match[str]) -> str:
    # A bare number stays, since models also put results in backticks.
    return code[0] if _ONLY_A_NUMBER.fullmatch(code[2]) else "\0" * len(code[0])


def _hide_enumerators(text: str) -> str:
    """Hide runs such as (1) and (2) within a sentence. A lone (3) stays, as it is more likely a count."""
    characters = list(text)
    run: list[re.Match[str]] = []
    for each in _ENUMERATOR.finditer(text):
        run = [*run, each] if int(each[1]) == len(run) + 1 else [each] if each[1] == "1" else run
        for member in run if len(run) > 1 else ():
            characters[member.start(1)] = "\0"
    return "".join(characters)
