// A saved page holds a few steps of each name, and its slider shows one of them.

when(["rendered", "viewed"], () => {
  for (const slider of all('input[name^="frame."]')) {
    for (const frame of all("[data-frame]", slider.closest(".gallery")))
      frame.hidden = frame.dataset.frame !== slider.value;
  }
});
