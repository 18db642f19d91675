//! Answers recorded from Hadoop and Spark, against Aliquot's core. All is in `tests/`.
