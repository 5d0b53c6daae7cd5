# Where the stages' source lies. In a project made by `coreshift init`, these are links to the installed package.
code: {shared: coreshift, pipeline: pipeline, trainer: trainer}
