use tantivy::schema::{IndexRecordOption, Schema, TextFieldIndexing, TextOptions};
use tantivy::tokenizer::TokenizerManager;
use tantivy::{Directory, Index, SingleSegmentIndexWriter, TantivyDocument};

use super::TEXT_FIELD;
use super::tokenizer::TermTokenizer;
use crate::error::Result;

const TOKENIZER_NAME: &str = "terms";
const MEMORY_BUDGET_BYTES: usize = 1 << 20;

/// Writes one segment, in which a row's number is its document id.
pub struct KeywordWriter(SingleSegmentIndexWriter);

impl KeywordWriter {
    pub fn new(directory: impl Directory) -> Result<Self> {
        let tokenizers = TokenizerManager::new();
        tokenizers.register(TOKENIZER_NAME, TermTokenizer::default());
        let writer = Index::builder()
            .schema(schema())
            .tokenizers(tokenizers)
            .single_segment_index_writer(directory, MEMORY_BUDGET_BYTES)?;
        Ok(Self(writer))
    }

    pub fn add(&mut self, text: &str) -> Result<()> {
        let mut document = TantivyDocument::new();
        document.add_text(TEXT_FIELD, text);
        Ok(self.0.add_document(document)?)
    }

    pub fn finish(self) -> Result<Index> {
        Ok(self.0.finalize()?)
    }
}

fn schema() -> Schema {
    let indexing = TextFieldIndexing::default()
        .set_tokenizer(TOKENIZER_NAME)
        .set_index_option(IndexRecordOption::WithFreqsAndPositions);
    let options = TextOptions::default().set_indexing_options(indexing);
    let mut schema = Schema::builder();
    schema.add_text_field("text", options);
    schema.build()
}
