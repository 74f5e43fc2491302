"""Probing a kernel and explaining its failures. `run_check` in steps.py calls these modules, and plain data comes out.

The steps pass these things along:

    Trait      a property of an input other than its sizes, such as ragged lengths
    Recipe     the sizes, traits, settings and seed of one input
    Supports   the sizes and settings that the kernel was built for
    Call       a `Case`, with how it is passed: a view, upstream weights, repeats
    Probe      a recipe or a user's call, with its name and whether its failure counts
    Trial      one call with the kernel's outputs, the exact answer and a verdict
    Outcome    what is kept of a probe's trial
    Fault      the conditions that a failure needs, its cause, and the outcomes that it accounts for
    Record     all of these as plain data, which a `Report` shows; a `Finding` is a fault in words

One probe goes from input to verdict like this:

    probes.further_probes   moves the recipes inside `Supports`, and orders them
    Screen.run              has `Caller.build` turn the recipe into a `Call`
    Caller.run              sets the time limit, and tells a hang from a slow call
    Subject.run             sends the call to the kernel's `Runner`, and repeats a call that died
    running.invoke          makes the tensors, calls the kernel, differentiates, and returns a `Result`
    Trial.of                has core/judge.py measure that result against the reference
    Screen.run              tries a refused probe again in plain form, and keeps the `Outcome`
    Record.verdict          makes the verdict from the outcomes, and from what is amiss with the user's batch

Only then are failures explained, starting with the plainest. `minimise` changes one size or trait of the recipe at a
time, and returns the conditions that remain. `wrong_models` tries the known mistakes on that input, and `shrink` gives
the input fewer samples, shorter lengths and plainer values. Other failures that meet the same conditions are set aside
without experiments. `limits` takes a refusal through the same minimiser.
"""
