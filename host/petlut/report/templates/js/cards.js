// Starts every block of a report, one after another, so that the first is seen at once.
for (const block of document.querySelectorAll(".block")) {
  await new BlockView(block.querySelector(".flood"), block.querySelector(".figures")).show(dataIn(block));
  block.ariaBusy = "false";
}
