from pathlib import Path


def test_a_written_certificate_is_checked_against_the_users_files(cli):
    assert cli("verify net.onnx safe.vnnlib --certificate safe.cert").code == 0
    ran = cli("check net.ncet safe.vnnlib safe.cert")
    assert (ran.code, ran.out) == (0, "holds (certificate accepted)\n")
    ran = cli("check net.onnx unsafe.vnnlib safe.cert")
    assert ran.code == 2 and "safe.cert is rejected" in ran.err

    assert cli("verify net.onnx unsafe.vnnlib --certificate point.cert --json").code == 1
    ran = cli("check net.onnx unsafe.vnnlib point.cert --json")
    assert (ran.code, ran.data) == (1, {"status": "violated"})
    assert cli("check net.onnx safe.vnnlib point.cert").code == 2


def test_no_certificate_is_written_over_an_input_or_without_an_answer(cli):
    assert cli("verify net.onnx safe.vnnlib --certificate safe.vnnlib").code == 2
    assert cli("verify net.onnx safe.vnnlib --certificate late.cert --time-limit 0").code == 3
    assert not Path("late.cert").exists()
