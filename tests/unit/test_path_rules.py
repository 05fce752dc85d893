from pathlib import PurePosixPath

from hypothesis import given
from hypothesis import strategies as st

from runner.workspace.saving.path_rules import folders_among

# The dash and the zero sort on either side of the slash.
PATHS = st.lists(st.lists(st.sampled_from(["a", "a-", "a0"]), min_size=1, max_size=3).map("/".join))


@given(PATHS, PATHS)
def test_a_name_is_a_folder_exactly_where_a_path_lies_below_it(names, paths):
    folders = {str(parent) for path in paths for parent in PurePosixPath(path).parents}
    assert folders_among(names, paths) == folders.intersection(names)
