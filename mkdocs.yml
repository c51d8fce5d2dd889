# `make site` builds the manual. Its pages and their order are those of the README.
site_name: taichi-sim
site_dir: output/site
theme: {name: readthedocs, highlightjs: false}
hooks: [docs/site_hooks.py]
exclude_docs: "/*.py"
validation: {anchors: warn, omitted_files: warn, unrecognized_links: warn}
