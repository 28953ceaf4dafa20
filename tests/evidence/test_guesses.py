import pytest

from fumehood.evidence import PROFILE, Source, guesses

TABLE = 'load_table("sales.csv"): 9 rows, 3 columns\n- "region": str\n- "Total price": int64\n- "地区": str'
SOURCES = [Source(PROFILE, "", TABLE)]


@pytest.mark.parametrize(
    "question",
    [
        "Which region grew fastest? Draw a chart.",
        "Is there a correlation between the region and Total price columns?",
        "1. Which region has the highest price? Give its name, and skip missing values.",
        "Could you calculate the median of this data?",
        "哪个地区最高？",
    ],
)
def test_a_request_for_a_computation_needs_code(question):
    assert guesses.needs_computing(question, SOURCES)


@pytest.mark.parametrize(
    "question",
    [
        "Thanks!",
        "How many rows does the file have?",
        "What is the type of each column?",
        "What does Total price mean?",
        "What is a regression?",
        "这个文件有哪些列？",
    ],
)
def test_small_talk_and_questions_about_the_profile_need_no_code(question):
    assert not guesses.needs_computing(question, SOURCES)
