from tfengine.data.datasets.generated.tasks import TaskXmlModelingDataset


def test_the_target_is_the_next_letter_wherever_the_text_decides_it():
    dataset = TaskXmlModelingDataset(2, num_seqs=50)
    dataset.init_seq_order(epoch=1)
    deepest = 0
    for index in range(50):
        seq = dataset.read_seq(index)
        text, target = ("".join(dataset.alphabet[i] for i in ids) for ids in (seq["data"].argmax(1), seq["classes"]))
        expected, open_names = "<", []
        for tag in text[2:-1].split("><"):
            if tag.startswith("/"):
                assert tag[1:] == open_names.pop()
                expected += f" {tag[1:]}><"
            else:
                open_names.append(tag)
                expected += " " * (len(tag) + 1) + "<"
            deepest = max(deepest, len(open_names))
        assert (target, open_names) == (expected, [])
    assert deepest == 2
