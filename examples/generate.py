"""Answer questions with prompts fitted to a token limit. The data is model-written."""

from datasets import Dataset, DatasetDict
from openicl import DatasetReader, GenInferencer, PromptTemplate, SquadEvaluator

from openicl_ced import CEDRetriever, FittedRetriever

MODEL = "HuggingFaceTB/SmolLM2-135M"
COLUMNS = ("background", "question", "answer")
train = [
    ("Mira lives in Lisbon, above a shop that mends clocks.", "Where does Mira live?", "Lisbon"),
    ("Tom works in Leeds, where he drives the night bus.", "Where does Tom work?", "Leeds"),
    ("The bridge opened in 1932, after eight years of work.", "When did the bridge open?", "1932"),
    ("The mill closed in 1987 and is now a museum of weaving.", "When did the mill close?", "1987"),
]
test = [
    ("Omar lives in Cairo with his two sisters.", "Where does Omar live?", "Cairo"),
    ("The library opened in 1904 with a thousand books.", "When did the library open?", "1904"),
]
data = DatasetDict(
    train=Dataset.from_list([dict(zip(COLUMNS, row, strict=True)) for row in train]),
    test=Dataset.from_list([dict(zip(COLUMNS, row, strict=True)) for row in test]),
)
reader = DatasetReader(data, input_columns=["background", "question"], output_column="answer")
tokens = {"background": "</B>", "question": "</Q>", "answer": "</A>"}
shown = PromptTemplate("Background: </B>\nQuestion: </Q>\nAnswer: </A>", tokens)
# A prompt that ends in a space throws most models off, so the query has its own template.
asked = PromptTemplate("</E>Background: </B>\nQuestion: </Q>\nAnswer:", tokens, ice_token="</E>")

# Three whole demonstrations do not fit in 94 tokens: the weakest is dropped, or its background cut.
retriever = FittedRetriever(
    CEDRetriever(reader, ice_num=3, model="distilbert/distilgpt2"),
    tokenizer=MODEL,
    max_tokens=94,
    ice_template=shown,
    prompt_template=asked,
    cut_column="background",
)
inferencer = GenInferencer(MODEL, generation_kwargs={"max_new_tokens": 6})
predictions = inferencer.inference(retriever)
print(predictions, SquadEvaluator().score(predictions, reader.references))
