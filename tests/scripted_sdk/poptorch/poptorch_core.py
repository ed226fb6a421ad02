from scripted_compiler import sdk_error


def _validateOptions(options):
    if options.get("model_name") == "refused":
        raise sdk_error("poptorch_cpp_error", "Unknown uint64 option outlineThreshold")
    if options["meanAccumulationAndReplicationReductionStrategy"] == 2:
        raise sdk_error("poptorch_cpp_error", "Value for MeanReductionStrategy out of range")
