//! Loads reports in headless Chromium.

use std::path::Path;
use std::process::Command;

use serde::Deserialize;

/// The DOM of `page` after it has loaded. Its policy forbids every request, so an attempt would
/// show in the console, which must stay empty.
pub fn load_page(page: &Path) -> String {
    let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                 --disable-component-update --disable-sync --enable-logging=stderr --dump-dom \
                 --allow-file-access-from-files --hide-scrollbars";
    let is_root = Command::new("id").arg("-u").output().is_ok_and(|user| user.stdout == b"0\n");
    let profile = tempfile::tempdir().unwrap();
    let output = Command::new("chromium")
        .args(flags.split_whitespace().chain(is_root.then_some("--no-sandbox")))
        .arg("--host-resolver-rules=MAP * ~NOTFOUND")
        .arg(format!("--user-data-dir={}", profile.path().display()))
        .arg(format!("file://{}", page.display()))
        .output()
        .unwrap();
    let [dom, messages] = [output.stdout, output.stderr].map(String::from_utf8_lossy_owned);
    assert!(!messages.contains("CONSOLE"), "{messages}");
    dom
}

/// A report in a viewport, in CSS pixels.
#[derive(Debug, Deserialize)]
pub struct Layout {
    pub width: f64,
    pub height: f64,
    pub page_width: f64,
    /// The lowest edge of the headline, the cards' paragraphs and the first table.
    pub overview_bottom: f64,
    /// The widest part of a table in the overview that only scrolling shows.
    pub hidden_width: f64,
}

const MEASURE_FRAMES: &str = "<script>onload = () => {
  const layouts = [...document.querySelectorAll('iframe')].map(({ contentWindow: frame }) => {
    const select = (selector) => [...frame.document.querySelectorAll(selector)];
    const parts = [...select('#overview p'), select('#overview table')[0]];
    return {
      width: frame.innerWidth,
      height: frame.innerHeight,
      page_width: frame.document.documentElement.scrollWidth,
      overview_bottom: Math.max(...parts.map((part) => part.getBoundingClientRect().bottom)),
      hidden_width: Math.max(...select('#overview .table').map((box) => box.scrollWidth - box.clientWidth)),
    };
  });
  document.body.innerHTML = `<output>${JSON.stringify(layouts)}</output>`;
};</script>";

/// The layout of each of the `pages` in `directory`, on a desktop and on a phone.
pub fn measure_layouts(directory: &Path, pages: &[&str]) -> Vec<Layout> {
    let frames = pages.iter().flat_map(|page| {
        [(1280, 720), (375, 740)].map(|(width, height)| {
            format!("<iframe src={page} width={width} height={height}></iframe>")
        })
    });
    let path = directory.join("frames.html");
    std::fs::write(
        &path,
        format!("<!doctype html>{MEASURE_FRAMES}<body>{}", String::from_iter(frames)),
    )
    .unwrap();
    let dom = load_page(&path);
    let output = dom.rsplit_once("<output>").and_then(|parts| parts.1.split_once("</output>"));
    serde_json::from_str(output.unwrap().0).unwrap()
}
