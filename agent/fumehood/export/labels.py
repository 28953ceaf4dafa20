"""The report's headings and fixed sentences, in English and Chinese."""

import re
from collections.abc import Iterable, Mapping

Labels = Mapping[str, str]

_TRANSLATIONS = {
    "language": ("en", "zh-Hans"),
    "comma": (", ", "、"),
    "report": ("Analysis report", "分析报告"),
    "question": ("Question {}", "问题 {}"),
    "own_cell": ("Run by the user", "用户运行的代码"),
    "own_code": ("Step {}, which the user wrote", "步骤 {}，由用户编写"),
    "edited_code": ("Step {}, the user's edit of step {}", "步骤 {}，由用户修改自步骤 {}"),
    "answer": ("Answer", "结论"),
    "key_figures": ("Key figures", "关键数据"),
    "charts": ("Charts", "图表"),
    "files": ("Files produced", "生成的文件"),
    "sources": ("Sources", "数据来源"),
    "method": ("Method", "分析方法"),
    "method_hint": (
        "Every step that was run, in order. Open one to see its code and output.",
        "按顺序列出运行过的每一步，展开可查看代码和输出。",
    ),
    "step": ("Step {}", "步骤 {}"),
    "code": ("Code", "代码"),
    "code_and_output": ("See its code and output", "查看代码和输出"),
    "output": ("Output", "输出"),
    "chart": ("[Chart]", "[图表]"),
    "one_row": ("{:,} row", "{:,} 行"),
    "rows": ("{:,} rows", "{:,} 行"),
    "one_column": ("{:,} column", "{:,} 列"),
    "columns": ("{:,} columns", "{:,} 列"),
    "calls": ("Tool calls", "工具调用"),
    "file": ("File", "文件"),
    "database": ("Database", "数据库"),
    "document": ("Document", "文档"),
    "web": ("Web", "网络"),
    "model": ("Model", "模型"),
    "image": ("Sandbox image", "沙箱镜像"),
    "policy": ("Policy", "策略"),
    "conversation": ("Conversation", "对话"),
    "traced": (
        "Linked numbers lead to the step that produced them. That shows their origin, "
        "not that the method is right.",
        "带链接的数字可跳转到产生它的步骤。这只说明数字的出处，不代表方法一定正确。",
    ),
    "from_question": ("From the question", "来自问题"),
    "from_profile": ("From the profile of the input files", "来自输入文件的概况"),
    "unverified": ("unverified", "未核实"),
    "marked": ("{} (unverified)", "{}（未核实）"),
    "unsupported_title": ("Unverified numbers.", "未核实的数字。"),
    "misnamed_title": ("A number may have the wrong label.", "数字可能对应错了。"),
    "misnamed": ("{0} is the figure for {1}, not for {2}.", "输出中 {0} 是“{1}”的数字，而不是“{2}”的。"),
    "unsupported": (
        "No output holds {}. Check before you rely on this.",
        "所有输出中都找不到 {}，使用前请先核实。",
    ),
    "limit_title": ("Best effort.", "尽力而为的回答。"),
    "limit": (
        "The analysis ran out of {} before it was finished, so this answer may be incomplete.",
        "分析尚未完成时{}已用尽，回答可能不完整。",
    ),
    "limit_steps": ("steps", "步数"),
    "limit_tokens": ("tokens", "Token 额度"),
    "limit_time": ("time", "时间"),
    "stopped_title": ("Stopped.", "已停止。"),
    "stopped": ("The work was stopped before it was finished.", "工作在完成之前被停止。"),
    "stopped_by_user": ("The user stopped the work before it was finished.", "用户在工作完成之前将其停止。"),
    "stopped_by_disconnect": ("The connection ended, which stopped the work.", "连接中断，工作因此停止。"),
    "stopped_by_shutdown": ("The server shut down, which stopped the work.", "服务器关闭，工作因此停止。"),
    "stopped_by_revoked_key": (
        "The user's key was revoked, which stopped the work.",
        "用户的密钥被吊销，工作因此停止。",
    ),
    "given_notes_title": ("Notes that the model was given:", "模型参考的笔记："),
    "given_note": ("{} (version {})", "{}（第 {} 版）"),
    "agrees_title": ("A second attempt agrees.", "第二次独立分析结果一致。"),
    "disagrees_title": ("A second attempt disagrees.", "第二次独立分析结果不一致。"),
    "not_compared_title": ("A second attempt could not be compared.", "第二次独立分析的结果无法比较。"),
    "both_gave": ("Both gave {}.", "两次都得到 {}。"),
    "other_figure": ("It gave {1} in place of {0}.", "它得到的是 {1}，而不是 {0}。"),
    "cut_off_title": ("No answer.", "没有回答。"),
    "cut_off": (
        "The work was cut off before an answer was written. What had been done is under Method.",
        "工作在给出回答之前中断，已完成的部分见“分析方法”。",
    ),
    "first_rows": ("The first {:,} of {:,} rows.", "共 {1:,} 行，此处为前 {0:,} 行。"),
    "some_rows": ("{:,} of {:,} rows.", "共 {1:,} 行，此处显示 {0:,} 行。"),
    "some_columns": ("{:,} of {:,} columns.", "共 {1:,} 列，此处显示 {0:,} 列。"),
    "lines_left_out": ("[{:,} lines left out]", "[省略 {:,} 行]"),
    "figure": ("Figure {}", "图 {}"),
    "table": ("Table {}", "表 {}"),
    "continued": ("Further columns", "续表（其余各列）"),
    "chart_data": ("The data of an interactive chart.", "交互式图表的数据。"),
    "no_picture": ("{} cannot be shown here.", "此处无法显示 {}。"),
    "missing": ("This part is no longer in the conversation.", "对话中已没有这部分内容。"),
    "appendix": ("Appendix: sources and code", "附录：数据来源与代码"),
    "appendix_hint": (
        "A number in brackets names the step below that produced a figure. That shows its origin, not that "
        "the method is right. A step's output is given only if the report quotes a number from it.",
        "方括号中的编号指向下面产生该数据的步骤。这只说明数据的出处，不代表方法一定正确。"
        "只有报告引用了其数字的步骤才列出输出。",
    ),
    "in_report": ("In the report", "报告中的数字"),
    "in_output": ("In the output", "输出中的数字"),
    "output_labels": ("Its labels there", "对应的标签"),
    "shortened": ("[{:,} characters left out]", "[省略 {:,} 个字符]"),
    "not_included": ("not included", "未附上"),
    "status_error": ("failed", "出错"),
    "status_timeout": ("timed out", "超时"),
    "status_out_of_memory": ("out of memory", "内存不足"),
    "status_crashed": ("crashed", "崩溃"),
    "status_denied": ("denied", "被拒绝"),
    "status_cancelled": ("cancelled", "已取消"),
    "status_unfinished": ("unfinished", "未完成"),
    "state_rolled_back": ("rolled back", "已回滚"),
    "state_lost": ("variables lost", "变量丢失"),
    "unconfined": (
        "A model wrote this code, which has so far run only in a sandbox. Here it runs UNCONFINED, with your "
        "files and your network. Read it first, and run it in a folder with copies of the input files.",
        "以下代码由模型编写，此前只在沙箱中运行过。在这里它不受任何限制，可以访问你的文件和网络。"
        "请先通读代码，并在存放输入文件副本的文件夹中运行。",
    ),
    "recorded_answer": (
        "Answer as recorded. Running the code again does not update it.",
        "以下是当时记录的回答，重新运行代码不会更新它。",
    ),
    "skipped": (
        "In the sandbox: {}. The lines that did not complete there are commented out.",
        "沙箱中的结果：{}。当时未能完成的代码已注释掉。",
    ),
}
_HAN = re.compile(r"[\u4e00-\u9fff]")
_KANA = re.compile(r"[\u3040-\u30ff]")
_WORD = re.compile(r"[A-Za-z][\w.]*", re.ASCII)


def labels_for(questions: Iterable[str]) -> Labels:
    """Return the labels in the questions' main language. A question may name columns in the other one."""
    text = "\n".join(questions)
    is_chinese = len(_HAN.findall(text)) > len(_WORD.findall(text)) and not _KANA.search(text)
    return {key: words[is_chinese] for key, words in _TRANSLATIONS.items()}
