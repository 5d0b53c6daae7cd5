"""The `score` stage and `coreshift evaluate`: score labelled sets, and write what the report needs."""
