from petlut_fpga.tools.placement import pull_registers_to_rams


def cell(kind, bel, **connections):
    return {"type": kind, "attributes": {"NEXTPNR_BEL": bel}, "connections": connections}


def test_only_far_plain_registers_move_and_each_to_a_free_place_of_its_own():
    far = {f"far {net}": cell("TRELLIS_FF", "X90/Y60/SLICEA.FF0", M=[net], CE=[]) for net in range(12)}
    others = {
        "ram": cell("DP16KD", "X20/Y22/EBR0", DOB=list(range(14))),
        "near": cell("TRELLIS_FF", "X20/Y21/SLICEA.FF0", M=[12]),
        "enabled": cell("TRELLIS_FF", "X70/Y60/SLICEA.FF0", M=[13], CE=[99]),
        "unrelated": cell("TRELLIS_FF", "X80/Y60/SLICEA.FF0", M=[50]),
    }
    before = [other["attributes"]["NEXTPNR_BEL"] for other in others.values()]
    pull_registers_to_rams({"modules": {"top": {"cells": far | others}}})
    assert [other["attributes"]["NEXTPNR_BEL"] for other in others.values()] == before
    places = {moved["attributes"]["NEXTPNR_BEL"] for moved in far.values()}
    assert len(places) == 12
    assert {place.rsplit("/", 1)[0] for place in places} == {"X20/Y23", "X19/Y21"}
