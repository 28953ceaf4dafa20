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


@pytest.mark.parametrize(
    ("profile", "is_column"),
    [
        ('load_table("a*.csv"): 9 files; columns "id", "Total price"', True),
        ('load_table("a.csv"): 9 rows, 30 columns\n"id" int64, "Total price" int64', True),
        ('read_document("a.md"): a document of 9 B\n> "Total price"\n> "x, \\"Total price\\" is"', False),
        ('"a.zip": an archive of 2 files\nMembers: "x", "Total price", and 3 more', False),
    ],
)
def test_only_columns_are_taken_for_columns(profile, is_column):
    sources = [Source(PROFILE, "", profile)]
    assert guesses.needs_computing("Is Total price in the file?", sources) is not is_column
    assert guesses.is_unloaded(sources) is is_column


def test_a_model_is_not_made_to_load_a_table_that_is_too_large():
    large = 'import duckdb; duckdb.read_csv("big.csv"): about 9,000,000 rows, 1 columns\n- "id": bigint'
    assert not guesses.is_unloaded([Source(PROFILE, "", f"{TABLE}\n\n{large}")])
