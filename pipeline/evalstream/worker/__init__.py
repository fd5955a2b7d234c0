"""The worker: the only importer of Faust and aiokafka."""
