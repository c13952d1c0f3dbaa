"""One encoder-decoder picks demonstrations, generates and scores. The data is model-written."""

from datasets import Dataset, DatasetDict
from openicl import AccEvaluator, DatasetReader, GenInferencer, PPLInferencer, PromptTemplate
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from openicl_ced import CEDRetriever

MODEL = "google/flan-t5-small"
train = [
    ("The striker scored twice in the final.", "sports"),
    ("She won the marathon in record time.", "sports"),
    ("Shares fell after the bank cut its forecast.", "business"),
    ("The firm will buy its rival for two billion.", "business"),
]
test = [
    ("The goalkeeper saved a penalty to win the match.", "sports"),
    ("Profits rose as the company raised its prices.", "business"),
]
data = DatasetDict(
    train=Dataset.from_list([{"text": text, "topic": topic} for text, topic in train]),
    test=Dataset.from_list([{"text": text, "topic": topic} for text, topic in test]),
)
reader = DatasetReader(data, input_columns=["text"], output_column="topic")
# For scoring, the encoder reads what comes before the sep_token, and the decoder the rest.
template = PromptTemplate(
    "</E></text> Is this about sports or business?</sep> </topic>",
    {"text": "</text>", "topic": "</topic>"},
    ice_token="</E>",
    sep_token="</sep>",
)

model = AutoModelForSeq2SeqLM.from_pretrained(MODEL)
tokenizer = AutoTokenizer.from_pretrained(MODEL)
retriever = CEDRetriever(reader, ice_num=2, model=(model, tokenizer))
for inferencer in (
    GenInferencer(model, tokenizer, generation_kwargs={"max_new_tokens": 4}),
    PPLInferencer(model, tokenizer),
):
    predictions = inferencer.inference(retriever, ice_template=template)
    score = AccEvaluator().score(predictions, reader.references)
    print(type(inferencer).__name__, predictions, score)
