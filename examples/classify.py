"""Classify reviews by perplexity, with demonstrations picked by CED. The data is model-written."""

from datasets import Dataset, DatasetDict
from openicl import AccEvaluator, DatasetReader, PPLInferencer, PromptTemplate

from openicl_ced import CEDRetriever

MODEL = "distilbert/distilgpt2"
train = [
    ("A warm, funny film that I loved.", 1),
    ("A dull, lazy film that I hated.", 0),
    ("The soup was rich and delicious.", 1),
    ("The soup was cold and tasteless.", 0),
    ("This phone is fast and works perfectly.", 1),
    ("This phone is slow and broke in a week.", 0),
]
test = [
    ("A clever, moving film that I adored.", 1),
    ("The pasta was cold and soggy.", 0),
    ("This laptop is slow and broke at once.", 0),
    ("The cake was fresh and delicious.", 1),
]
data = DatasetDict(
    train=Dataset.from_list([{"text": text, "label": label} for text, label in train]),
    test=Dataset.from_list([{"text": text, "label": label} for text, label in test]),
)
reader = DatasetReader(data, input_columns=["text"], output_column="label")
template = PromptTemplate(
    {0: "</E>Review: </text> It was terrible.", 1: "</E>Review: </text> It was great."},
    {"text": "</text>"},
    ice_token="</E>",
)

retriever = CEDRetriever(reader, ice_num=4, model=MODEL)
predictions = PPLInferencer(MODEL, batch_size=4).inference(retriever, ice_template=template)
print(predictions, AccEvaluator().score(predictions, reader.references))
