#include "bazel/absl_strings.h"
#include "trace/json.h"
#include "trace/view/ladder.h"
#include "trace/view/words.h"

namespace softrvt::trace {
namespace {

// page.html with page.css and page.js in it, as one string.
constexpr std::string_view kPage =
#include "trace/view/page.inc"
    ;
constexpr std::string_view kDataMarker = "@LADDER@";

// The data stands in a script element, which only a "<" could end. The script sets nothing but
// textContent from it, so text from the trace is never read as markup.
void PrintInert(std::string_view json, std::ostream& out) {
  out << absl::StrReplaceAll(ToAbsl(json), {{"<", "\\u003c"}});
}

JsonObject ToJson(const Lane& lane) { return JsonObject().Text("title", lane.title); }

JsonObject ToJson(const Row& row) {
  JsonObject json;
  json.Number("time", row.time).Number("lane", row.lane).Number("tone", rvt::Raw(row.tone));
  if (row.qp != 0) json.Text("qp", DescribeQp(row.qp));
  if (!row.text.empty()) json.Text("text", row.text);
  if (row.work != kNone) json.Number("work", row.work);
  if (row.arrow != kNone) json.Number("arrow", row.arrow);
  return json;
}

JsonObject ToJson(const Arrow& arrow) {
  JsonObject json;
  json.Number("from", arrow.from_lane).Number("to", arrow.to_lane).Flag("lost", arrow.lost);
  if (!arrow.fate.empty()) json.Text("fate", arrow.fate);
  return json.Json("arrivals", "[" + absl::StrJoin(arrow.arrivals, ",") + "]");
}

JsonObject ToJson(const Bar& bar) {
  JsonObject json;
  json.Number("first", bar.first_row);
  if (bar.last_row != kNone) json.Number("last", bar.last_row);
  return json;
}

JsonObject ToJson(const Work& work) {
  return JsonObject()
      .Text("host", work.host)
      .Number("cq", work.id.cq_id)
      .Number("cid", work.id.cid);
}

template <typename Item>
void PrintArray(const char* key, const std::vector<Item>& items, std::ostream& out) {
  out << ",\n\"" << key << "\":[";
  for (const Item& item : items) {
    out << (&item == items.data() ? "\n" : ",\n");
    PrintInert(ToJson(item).ToString(), out);
  }
  out << "]";
}

}  // namespace

void PrintHtml(const Ladder& ladder, std::string_view title, std::ostream& out) {
  const size_t marker = kPage.find(kDataMarker);
  out << kPage.substr(0, marker) << "{";
  PrintInert(JsonObject().Text("title", title).members(), out);
  PrintArray("lanes", ladder.lanes, out);
  PrintArray("rows", ladder.rows, out);
  PrintArray("arrows", ladder.arrows, out);
  PrintArray("bars", ladder.bars, out);
  PrintArray("works", ladder.works, out);
  out << "}" << kPage.substr(marker + kDataMarker.size());
}

}  // namespace softrvt::trace
